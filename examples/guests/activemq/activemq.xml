<beans xmlns="http://www.springframework.org/schema/beans">
  <!-- Fills in the address from the environment. -->
  <bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer"/>

  <broker xmlns="http://activemq.apache.org/schema/core" useJmx="false" dataDirectory="data">
    <persistenceAdapter>
      <kahaDB directory="data/kahadb" journalMaxFileLength="1mb"/>
    </persistenceAdapter>
    <transportConnectors>
      <transportConnector name="openwire" uri="tcp://${CAPLAB_ADDRESS}:61616"/>
      <transportConnector name="stomp" uri="stomp://${CAPLAB_ADDRESS}:61613"/>
    </transportConnectors>
  </broker>
</beans>
